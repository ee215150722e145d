"""Steering that one series and many share."""
