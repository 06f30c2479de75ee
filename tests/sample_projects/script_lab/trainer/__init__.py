from trainer.wrappers import smooth

__all__ = ["smooth"]
