"""What a campaign and its runs are, for every view of them alike."""
