"""The compiled steps of the filterpy adapter."""
