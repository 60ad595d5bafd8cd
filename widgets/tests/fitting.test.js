import assert from "node:assert/strict";
import test from "node:test";
import { claimOf, shareRoom } from "../lowerlens_widgets/shell/js/column_widths.js";
import { fitText } from "../lowerlens_widgets/shell/js/fitting.js";

const fitted = (text, width) => fitText(text, width, ({ length }) => length);

test("a path loses its middle, and keeps the number of its layer and the op before it", () => {
  assert.deepEqual(
    [34, 22, 12].map((width) => fitted("bert.encoder.layer.11.attention.self.query", width)),
    ["bert…layer.11.attention.self.query", "bert…11…self.query", "…11…query"],
  );
  assert.equal(fitted("aten::addmm.out in net.blocks.3.mlp.up at 120", 30), "addmm.out in …3.mlp.up at 120");
  assert.equal(fitted("nets/text/encoders/model.py:71", 25), "nets…encoders/model.py:71");
  assert.equal(fitted("loop_convert_fusion.12", 12), "loop_conv…12");
});

test("at any width a number is whole, with its unit, or is not there", () => {
  const text = "error 9.5e-07 in 1,024 rows of 12.5 KiB";
  for (let width = 0; width <= text.length; width++) {
    const shown = fitted(text, width);
    assert.ok(shown.length <= width);
    assert.equal(shown.replaceAll(/9\.5e-07|1,024|12\.5 KiB/g, "").match(/\d/), null, shown);
  }
  assert.equal(fitted("9.5e-07", 6), "");
});

test("a column of numbers has all that it needs in any room, and the columns fill what there is", () => {
  const claims = [claimOf({ isPath: true }, 400), claimOf({ format: String, width: "60px" }, 90), claimOf({}, 120)];
  for (let room = 100; room < 1500; room += 37) {
    const widths = shareRoom(claims, room);
    assert.equal(widths[1], 90);
    assert.ok(Math.abs(widths[0] + widths[1] + widths[2] - Math.max(room, 290)) <= 2);
  }
});
