"""The `kalman` command: tables in, tables and pictures out."""
