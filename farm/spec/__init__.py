"""What jobs take and give, as frozen values that encode as JSON. Their source is part of every job's key."""
