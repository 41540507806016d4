"""Every sentence that is said of results. The analyses give typed findings, and no words."""
