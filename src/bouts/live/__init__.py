"""The live service. All modules except `replay` need the extra `live`."""
