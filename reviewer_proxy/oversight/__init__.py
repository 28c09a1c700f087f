"""What people do with the records: find, read, annotate and export them. These calls block."""
