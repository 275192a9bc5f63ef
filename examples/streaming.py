"""Push simulated samples to a stream in chunks of one second, as a phone would send them."""

import bouts

model = bouts.train(bouts.simulate_activity(subjects=4, duration_s=200), evaluate=False)
stream = model.stream()
for chunk in bouts.simulate_activity(subjects=1, duration_s=60, seed=1).iter_slices(50):
    for bout in stream.push(chunk).iter_rows(named=True):
        print(f"{bout['start']:5.1f} to {bout['end']:5.1f} s  {bout['label']}")

print("Current bout:", stream.current)
print("Bouts ended by a gap in the samples:", stream.advance(65.0)["label"].to_list())
