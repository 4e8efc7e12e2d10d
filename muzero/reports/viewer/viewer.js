// Draws the searches in #data. A user's text only ever goes into textContent.
const $ = (id) => document.getElementById(id);
const moves = JSON.parse($("data").textContent);
const players = JSON.parse($("players").textContent); // none for one player
const spots = JSON.parse($("spots").textContent); // where each move lies in the picture of a board
let move, frame, selected, opened, shown, addressing; // `opened` holds what the user has opened or closed

for (const { nodes } of moves) {
  nodes.forEach((node) => Object.assign(node, { children: [], parent: nodes[node.parent] }));
  nodes.forEach((node) => node.parent?.children.push(node));
}
const pathTo = (node) => (node.parent ? [...pathTo(node.parent), node] : []);
const holdsError = (node) => node.is_wrong || node.children.some(holdsError);
const marked = { overruled: (x) => x.is_overruled, wrong: (x) => holdsError(x.nodes[0]) };
const fixed = (x, places) => (typeof x === "number" ? x.toFixed(places).replace(/^-(?=[0.]*$)/, "") : (x ?? ""));
const number = (x) => fixed(x, move.places);
const percent = (x) => (x == null ? "" : x < 0.001 ? "<0.1%" : `${(100 * x).toFixed(1)}%`);
const forSeat = (seat) => (players.length ? ` for ${players[seat]}` : "");
const sentences = (...parts) => parts.filter(Boolean).join(" ");

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// A node's figures at the chosen simulation.
function now(node) {
  const [, visits = 0, q, value, proof] = node.history.findLast(([f]) => f <= frame) ?? [];
  return { visits, q, value, proof };
}

function childrenOf(node) {
  const known = node.children.filter((child) => !node.parent || now(child).visits);
  return known.sort((a, b) => now(b).visits - now(a).visits || now(b).q - now(a).q || b.prior - a.prior || 0);
}

const isFinished = () => frame === move.simulations.length - 1;

// The move played, and then the reply that proves a result, or else the most visited one.
function principalLine() {
  const reply = (node) => {
    const proofs = childrenOf(node).filter((child) => now(node).proof && now(child).proof);
    const open = childrenOf(node).filter((child) => now(child).proof !== "loss");
    return proofs.sort((a, b) => now(b).q - now(a).q)[0] ?? open[0] ?? childrenOf(node)[0];
  };
  const line = [];
  let node = (isFinished() && move.nodes.find((x) => x.is_played)) || reply(move.nodes[0]);
  for (; node && now(node).visits; node = reply(node)) line.push(node);
  return line;
}

function drawRow(node, depth, line) {
  const figures = now(node);
  const row = element("div", "", "row");
  const hasChildren = childrenOf(node).length > 0;
  const isOpen = hasChildren && (opened.get(node) ?? (depth === 0 || line.slice(0, 3).includes(node)));
  const name = element("span", `${hasChildren ? (isOpen ? "▾" : "▸") : "·"}\u00a0${node.move ?? "root"}`);
  name.style.paddingLeft = `${Math.min(depth, 6) * 0.7}rem`;
  const tags = [
    [node.parent && players[node.seat], `seat${node.seat}`],
    [isFinished() && node.is_played && "played"],
    [node.is_favourite && "policy"],
    [figures.proof],
    [figures.visits && node.status],
    [figures.visits && (node.is_wrong ? "≠" : !isOpen && holdsError(node) && "≠ below"), "wrong"],
  ];
  for (const [text, look = ""] of tags) if (text) name.append(element("span", text, `tag ${look}`));
  const cells = [figures.visits ?? "", percent(node.prior), number(figures.q)];
  row.append(name, ...cells.map((text) => element("span", text)));

  const above = node.parent ? now(node.parent).visits : 0;
  row.style.setProperty("--share", `${above ? (100 * figures.visits) / above : 0}%`);
  row.classList.toggle("principal", line.includes(node));
  row.classList.toggle("outcome", Boolean(node.is_outcome));
  row.classList.toggle("faint", node.status === "after the end");
  Object.assign(row, { role: "treeitem", ariaLevel: depth + 1, ariaSelected: node === selected });
  row.tabIndex = node === selected ? 0 : -1;
  if (hasChildren) row.ariaExpanded = isOpen;
  row.onclick = () => {
    opened.set(node, node === selected ? !isOpen : true);
    select(node);
  };
  shown.push({ node, row, isOpen });
  if (isOpen) childrenOf(node).forEach((child) => drawRow(child, depth + 1, line));
}

function drawDetails() {
  const path = pathTo(selected).map((node) => node.move);
  $("path").textContent = path.length ? `After ${path.join(", ")}` : move.planner ? "The position" : "The final state";
  $("picture").hidden = !selected.picture;
  if (selected.picture) $("picture").src = selected.picture;
  const tried = selected.children.filter((child) => selected.picture && spots[child.move] && now(child).visits);
  $("visits").replaceChildren(
    ...tried.map((child) => {
      const [label, [x, y, cell]] = [element("span", now(child).visits), spots[child.move]];
      const size = cell * Math.min(50, 130 / label.textContent.length);
      Object.assign(label.style, { left: `${100 * x}%`, top: `${100 * y}%`, fontSize: `${size}cqw` });
      return label;
    }),
  );
  $("state").textContent = selected.state ?? "";
  $("state").classList.toggle("sentence", !selected.state?.includes("\n") || /.{60}/.test(selected.state));
  $("note").textContent = selected.note ?? (selected.is_wrong ? "The model is wrong here." : "");
  const { real, reward, estimate, seat, next_seat } = selected;
  const rows = [
    real && ["", "Imagined", "Real"],
    reward != null && [`Reward${forSeat(seat)}`, reward, real?.reward],
    estimate != null && [`First estimate${forSeat(next_seat)}`, estimate, real?.value],
    now(selected).value != null && [`Mean of the simulations${forSeat(next_seat)}`, now(selected).value],
  ];
  $("details").replaceChildren(
    ...rows.filter(Boolean).map(([name, ...cells]) => {
      const row = element("tr", "");
      row.append(element("th", name), ...cells.map((x) => element("td", number(x))));
      return row;
    }),
  );
}

// Each planner's values over the episode, in a zero-sum game all for the first player.
// Marks lie in two rows below.
function drawChart() {
  const bySeat = moves.some((x) => x.values?.length);
  const value = (x) => (x.seat && !bySeat ? -x.value : x.value);
  const valued = moves.filter((x) => x.value != null);
  const [low, high] = [Math.min, Math.max].map((end) => end(...valued.map(value)));
  const y = (v) => 68 - (60 * (v - low)) / (high - low || 1);
  const line = (seat) => moves.flatMap((x, i) => (x.value != null && x.seat === seat ? `${i},${y(value(x))}` : []));
  const ticks = (kind, top) => moves.map((x, i) => (marked[kind](x) ? `M${i},${top}v6` : "")).join("");
  const paths = [
    ["faint", `M${moves.indexOf(move)},0v100${low < 0 && high > 0 ? `M0,${y(0)}H${moves.length - 1}` : ""}`],
    ...[0, ...players.keys()].map((seat) => [players.length ? `seat${seat}` : "", line(seat).length ? `M${line(seat).join("L")}h0` : ""]),
    ["overruled", ticks("overruled", 79)],
    ["wrong", ticks("wrong", 91)],
  ];
  const margin = moves.length / 120;
  $("chart").setAttribute("viewBox", `${-margin} 0 ${moves.length - 1 + 2 * margin} 100`);
  $("chart").innerHTML = paths.map(([look, d]) => `<path class="${look}" d="${d}"/>`).join("");
  const places = Math.max(0, Math.min(6, 1 - Math.floor(Math.log10(high - low || 1))));
  if (valued.length) [$("lowest").textContent, $("highest").textContent] = [fixed(low, places), fixed(high, places)];
  $("legend").replaceChildren(
    bySeat ? "The mover's own value at each move" : `Value${forSeat(0)} at each move`,
    ...players.flatMap((name, seat) => (line(seat).length ? element("span", `as ${name} sees it`, `tag seat${seat}`) : [])),
  );
}

function summary(line) {
  if (!move.planner) return "The episode is over.";
  const real = line.filter((node) => node.status !== "after the end");
  const favourite = move.nodes.find((node) => node.is_favourite);
  const each = move.values.length ? [...move.values.entries()] : [[move.seat, move.value]];
  const values = each.map(([seat, value]) => number(value) + forSeat(seat));
  return sentences(
    `${move.planner}${players.length ? `, as ${players[move.seat]},` : ""} played ${move.played}.`,
    move.value != null && `It values the position at ${values.join(", ")}.`,
    move.policy,
    move.is_overruled && `Search overruled the policy${favourite ? `, which preferred ${favourite.move}` : ""}.`,
    line.length > 1 && `Principal line: ${real.slice(0, 12).map((node) => node.move).join(", ")}.`,
    real.length < line.length && "The episode really ends there, but the model plays on.",
  );
}

function draw() {
  const line = principalLine();
  const hadFocus = $("tree").contains(document.activeElement);
  shown = [];
  drawRow(move.nodes[0], 0, line);
  if (!shown.some(({ node }) => node === selected)) return select(selected.parent, false);
  const place = { move: moves.indexOf(move) + 1, simulation: move.simulations[frame], node: move.nodes.indexOf(selected) };
  $("move-label").textContent = move.planner ? `Move ${place.move} of ${moves.filter((x) => x.planner).length}` : "The end";
  $("simulation-label").textContent = `Simulation ${place.simulation} of ${move.simulations.at(-1)}`;
  $("simulation").value = frame;
  $("summary").textContent = summary(line);
  $("notice").textContent = sentences(
    move.is_cut && "The tree is too large for this page, so it is cut to its most visited part.",
    move.has_tree && move.simulations.length === 1 && "This search can be shown only as it ended.",
    move.is_one_draw && "The environment is random, so each real state is one draw of many.",
  );
  const heading = Object.assign(element("div", "", "row heading"), { ariaHidden: true });
  heading.append(...["Move", ...move.columns].map((text) => element("span", text)));
  $("tree").replaceChildren(heading, ...shown.map(({ row }) => row));
  if (hadFocus) focus({ preventScroll: true });
  drawDetails();
  // Browsers limit how often the address may change, and a notebook's frame has none.
  clearTimeout(addressing);
  if (window === top) addressing = setTimeout(() => history.replaceState(null, "", `#${new URLSearchParams(place)}`), 60);
}

const focus = (options) => shown.find(({ node }) => node === selected).row.focus(options);

function select(node, takesFocus = true) {
  selected = node;
  draw();
  if (takesFocus) focus();
}

function showMove(index, find = () => false) {
  move = moves[Math.max(0, Math.min(index, moves.length - 1))];
  $("move").value = moves.indexOf(move);
  $("simulation").max = frame = move.simulations.length - 1;
  $("simulations").hidden = frame === 0;
  $("tree").hidden = !move.planner;
  const node = move.nodes.find(find) ?? move.nodes[0];
  opened = new Map(pathTo(node).map(({ parent }) => [parent, true]));
  drawChart();
  select(node, false);
}

function showFrame(index) {
  frame = Math.max(0, Math.min(index, move.simulations.length - 1));
  draw();
}

function showNext(kind) {
  const later = moves.findIndex((x, i) => i > moves.indexOf(move) && marked[kind](x));
  const index = later < 0 ? moves.findIndex(marked[kind]) : later;
  if (index < 0) return;
  showMove(index, (node) => (kind === "wrong" ? node.is_wrong : node.is_played));
  focus();
}

function showAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  showMove((parseInt(place.get("move")) || 1) - 1, (_, i) => i === Number(place.get("node")));
  const at = move.simulations.indexOf(parseInt(place.get("simulation")));
  if (at >= 0) showFrame(at);
}

document.onkeydown = (event) => {
  const at = shown.findIndex(({ node }) => node === selected);
  const setOpen = (isOpen) => (opened.set(selected, isOpen), select(selected));
  const action = {
    n: () => showMove(moves.indexOf(move) + 1),
    p: () => showMove(moves.indexOf(move) - 1),
    o: () => showNext("overruled"),
    w: () => showNext("wrong"),
    ".": () => showFrame(frame + 1),
    ",": () => showFrame(frame - 1),
    ArrowDown: () => select((shown[at + 1] ?? shown[at]).node),
    ArrowUp: () => select((shown[at - 1] ?? shown[at]).node),
    ArrowRight: () => setOpen(true),
    ArrowLeft: () => (shown[at].isOpen ? setOpen(false) : select(selected.parent ?? selected)),
  }[event.key];
  const isForSlider = event.target.type === "range" && event.key.startsWith("Arrow");
  if (!action || isForSlider || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};
for (const [kind, words] of [["overruled", "Search overruled the policy"], ["wrong", "≠ The model was wrong"]]) {
  const count = moves.filter(marked[kind]).length;
  $(kind).textContent = `${words} in ${count} ${count === 1 ? "move" : "moves"}${count ? ": next" : ""}`;
  Object.assign($(kind), { disabled: !count, onclick: () => showNext(kind) });
}
$("overruled").hidden = moves.length === 1 || !moves.some((x) => x.policy || x.columns.includes("Prior"));
$("wrong").hidden = !moves.some((x) => x.nodes.some((node) => node.real));
$("move").max = moves.length - 1;
$("moves").hidden = moves.length === 1;
$("episode").hidden = moves.filter((x) => x.value != null).length < 2;
$("move").oninput = (event) => showMove(Number(event.target.value));
$("simulation").oninput = (event) => showFrame(Number(event.target.value));
$("chart").onclick = (event) => {
  const point = new DOMPoint(event.clientX, event.clientY).matrixTransform($("chart").getScreenCTM().inverse());
  showMove(Math.round(point.x));
};
onhashchange = showAddress;
showAddress();
