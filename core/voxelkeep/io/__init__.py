"""Reads a lab's files: betas, time series, trial tables, masks and stimuli. It never writes to them.

`read_session` reads all the files of one session and checks them against each other. Each kind of file can also be
read by itself:

    voxels = read_atlas([mask_file]).select()
    betas = open_betas([betas_file], space=voxels).read()  # trials x voxels
    trials = read_trial_table([table_file], number=1).rows
    stimuli = open_stimuli(image_folder)
    image = stimuli.open(stimuli.find(trials[0].label))
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
