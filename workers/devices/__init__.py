"""The farm's side of a device. A run is a sample and no pure answer, so this code is in no job's key."""
