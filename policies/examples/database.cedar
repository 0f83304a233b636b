permit (principal, action, resource);

@id("dba_writes")
@reason("Only a database administrator may change the database.")
forbid (principal, action, resource)
when { resource == Tool::"write_query" || resource == Tool::"create_table" }
unless { principal in Role::"dba" };
