"""What users give: text, tables, names on the hub, and downloads."""
