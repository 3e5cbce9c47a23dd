"""The sparse-reward tasks of the CMAE paper (Liu et al., 2021): Pass, Secret-Room and Push-Box."""
