"""One module for each input format. `formats.reading` describes the contract."""
