"""What users ask of a whole box: create, configure, checkpoint, restore, archive, delete and recover."""
