from fusedet.ipc.pixel_budget import PixelBudget


def test_pixels_are_granted_in_turn_and_come_back_from_a_dead_process():
    granted = []

    class Process:
        def send(self, _, number):
            granted.append(number)

    budget, dying, other = PixelBudget(100), Process(), Process()
    for process, number, pixels in ((dying, 1, 60), (other, 2, 60), (other, 3, 10), (other, 4, 40)):
        budget.reserve(process, number, pixels)
    assert granted == [1]
    budget.release(dying)
    assert granted == [1, 2, 3]
    budget.release(other, 3)
    assert granted == [1, 2, 3, 4]
