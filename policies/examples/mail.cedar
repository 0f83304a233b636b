permit (principal, action, resource);

@id("attachments")
@reason("A message with attachments needs approval.")
@action("hold")
forbid (principal, action, resource == Tool::"send_email")
when { context.input has attachments && !context.input.attachments.isEmpty() };
