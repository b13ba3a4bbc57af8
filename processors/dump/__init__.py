"""dpp's legacy dumpers."""
