"""Streaming parsers for spreadsheet workbooks."""
