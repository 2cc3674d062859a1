"""Every build is checked, and one that fails starts a search for one that passes."""
