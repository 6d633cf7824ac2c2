"""Images and labels, from disk to NumPy batches. Nothing here touches a device."""
