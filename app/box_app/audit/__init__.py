"""Each box's audit trail."""
