"""Bytes at a URL: local files, HTTP, object stores and archives."""
