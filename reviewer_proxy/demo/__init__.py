"""The main job end to end, with a scripted agent and a small real backend."""
