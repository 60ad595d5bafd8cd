// How a table's columns share its width. A number gets all that it needs, and text makes do with the rest.

const [USUAL_NUMBER, MOST_WANTED] = [78, 460];
// The least and the fair width of a column of text, by what it holds.
const TEXT_WIDTHS = { name: [170, 220], path: [130, 220], other: [70, 130] };
const total = (values) => values.reduce((sum, value) => sum + value, 0);

/**
 * Three widths for a column whose widest cell is `widest`: the `least` that will do, a `fair` one, and all that is
 * `wanted`. The first column of text is the one that names the rows.
 */
export function claimOf({ format, width, isPath }, widest, isName = false) {
  const asked = Number(width?.match(/(\d+)px/)?.[1] ?? (format ? USUAL_NUMBER : 0));
  if (format) return { least: widest, fair: widest, wanted: Math.max(asked, widest), grows: false };
  const [least, fair] = TEXT_WIDTHS[isName ? "name" : isPath ? "path" : "other"];
  return {
    least: Math.min(least, widest),
    fair: Math.min(Math.max(fair, asked), widest),
    wanted: Math.min(widest, MOST_WANTED),
    grows: !width || width.includes("fr"),
  };
}

export const roomFor = (claims, level) => total(claims.map((claim) => claim[level]));

/** All columns rise together from one level of their claims to the next. They exceed the room only at the least. */
export function shareRoom(claims, room) {
  let widths = claims.map(({ least }) => least);
  const endless = ({ wanted, grows }) => wanted * (grows ? room : 1);
  for (const level of [({ fair }) => fair, ({ wanted }) => wanted, endless]) {
    const lacks = claims.map((claim, at) => Math.max(level(claim) - widths[at], 0));
    const share = Math.min(Math.max(room - total(widths), 0) / (total(lacks) || 1), 1);
    widths = widths.map((width, at) => width + share * lacks[at]);
  }
  return widths.map(Math.floor);
}
