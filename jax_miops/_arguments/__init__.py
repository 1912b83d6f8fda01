"""Argument checks, shared by the ops and their references."""
