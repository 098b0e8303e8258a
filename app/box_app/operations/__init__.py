"""What takes several steps and must survive a crash: create, checkpoint, restore, archive, delete."""
