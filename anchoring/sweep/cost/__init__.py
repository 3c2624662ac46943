"""What a sweep will take: its hardware, its time and its disk space."""
