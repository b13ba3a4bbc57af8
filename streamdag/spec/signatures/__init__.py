"""Static analysis of processors' signatures."""
