"""The networks behind `ContinualNetwork`, and their training.

mlp, dft, encoder   the two encoders, and their base class
dcl                 de-bias contrastive learning (DCL), with SoftCLIP and MixCo
afm                 angular-based forgetting mitigation (AFM)
baselines           the other ways not to forget: L2, LwF, PLOP and rehearsal
registry            where a new encoder or protection is listed
teacher             initialisation from the encoding model, and generative replay
objective           the loss of a batch: DCL, AFM and replay together
training            one update of a network, from its previous version to the next
"""
