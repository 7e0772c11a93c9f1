"""Other libraries' buffers and archives. Each module lists them in `BUFFERS`."""
