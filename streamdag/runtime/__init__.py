"""What runs inside a step's process: the wire protocol, the entry point and input tracking."""
