"""What is behind `ContinualNetwork`: the MLP and DFT encoders, DCL, AFM, the baselines, and their training."""
