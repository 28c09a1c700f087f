"""Turns transcripts and trace exports into lines as a case or episode file has them."""
