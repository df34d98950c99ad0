"""What a pass found: in memory, on disk, as a table and as a page."""
