"""report.html: `page` puts it together, from `charts` and from each `attempt` with its `calls`."""
