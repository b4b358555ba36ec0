"""What the sections are built from: servers, loads, rounds and the report."""
