"""Networks from voxels to an embedding, plus the three intermediate features that AFM compares."""
