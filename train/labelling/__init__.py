"""Captions for photos that have none, written by a teacher."""
