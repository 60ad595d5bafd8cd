// The findings above a picture. Of many, only the first few are in sight.
import { element } from "./dom.js";

const FIRST_NOTES = 3;

export function noteList(notes) {
  const shown = notes.length > FIRST_NOTES + 1 ? FIRST_NOTES : notes.length;
  const note = (text) => element("div.ll-note", {}, text);
  const summary = element("summary.ll-muted", {}, `${notes.length - shown} more findings`);
  const more = shown < notes.length && element("details", {}, summary, notes.slice(shown).map(note));
  return element("div", {}, notes.slice(0, shown).map(note), more);
}
