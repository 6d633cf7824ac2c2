"""The formats of what the project stores: readers, writers and migrations to today's."""
