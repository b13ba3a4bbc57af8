"""The built-in checks, one module each."""
