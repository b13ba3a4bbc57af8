"""Reading stored data packages."""
