from tinylip import random
from tinylip.lipreading import load_run, train


def test_training_and_opening_a_run_leave_the_caller_s_random_state(word_data, tmp_path):
    before = random.get_state()
    train(word_data, tmp_path, "cnn3d", epochs=1, seed=3)
    load_run(tmp_path)
    assert random.get_state() == before
