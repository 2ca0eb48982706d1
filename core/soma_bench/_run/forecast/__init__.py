"""What the attempts that are left will cost, judged by those that were paid for."""
