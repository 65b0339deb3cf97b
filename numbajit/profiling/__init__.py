"""`benchmark`: how long a call takes, and how near that is to the speed of memory."""
