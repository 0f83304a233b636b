permit (principal, action, resource);

@id("own_branches")
@reason("Only maintainers may switch to a branch outside agent/.")
forbid (principal, action, resource == Tool::"git_checkout")
unless {
  context.input.branch_name like "agent/*" || principal in Group::"maintainers"
};
