// The allocation view: a memory plan, or a rewrite with its listings above its plans.
import { renderer } from "../shared/shell.js";
import { planView } from "./plan_view.js";
import { rewriteView } from "./rewrite_view.js";

export const render = renderer((data, ui) => (data.listing ? rewriteView : planView)(data, ui));
