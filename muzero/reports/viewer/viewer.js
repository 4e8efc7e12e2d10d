// Draws the searches in #data. A user's text only ever goes into textContent.
const $ = (id) => document.getElementById(id);
const moves = JSON.parse($("data").textContent);
let move, frame, selected, opened, shown; // `opened` holds what the user has opened or closed

const number = (x) => (x == null ? "" : String(Number(x.toPrecision(3))));

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// A node's figures at the chosen simulation.
function now(node) {
  const [, visits = 0, q, value, proof] = node.history.findLast(([f]) => f <= frame) ?? [];
  return { visits, q, value, proof };
}

function childrenOf(node) {
  const known = node.children.filter((child) => node.parent === null || now(child).visits);
  return known.sort((a, b) => now(b).visits - now(a).visits || (b.prior ?? 0) - (a.prior ?? 0));
}

const isFinished = () => frame === move.simulations.length - 1;
const played = () => move.nodes[0].children.find((node) => node.move === move.played);

function favourite() {
  const rated = move.nodes[0].children.filter((node) => node.prior != null);
  const best = rated.reduce((a, b) => (b.prior > a.prior ? b : a), rated[0]);
  return rated.some((node) => node.prior < best.prior) ? best : undefined;
}

// The move played, or so far the most visited one, and then the most visited replies.
function principalLine() {
  const line = [];
  let node = (isFinished() && played()) || childrenOf(move.nodes[0])[0];
  for (; node && now(node).visits; node = childrenOf(node)[0]) line.push(node);
  return line;
}

function drawRow(node, depth, line) {
  const figures = now(node);
  const row = element("div", "", "row");
  const hasChildren = childrenOf(node).length > 0;
  const isOpen = hasChildren && (opened.get(node) ?? (depth === 0 || line.slice(0, 3).includes(node)));
  const name = element("span", `${hasChildren ? (isOpen ? "▾" : "▸") : "·"} ${node.move ?? "root"}`);
  name.style.paddingLeft = `${Math.min(depth, 10) * 0.8}rem`;
  const tags = [isFinished() && node === played() && "played", node === favourite() && "policy", figures.proof];
  name.append(...tags.filter(Boolean).map((tag) => element("span", tag, "tag")));
  if (node.parts && figures.visits) name.append(element("span", "≠", "tag parts"));
  const cells = [String(figures.visits), number(node.prior), number(figures.q), number(figures.value)];
  row.append(name, ...cells.map((text) => element("span", text)));

  const above = node.parent === null ? 0 : now(move.nodes[node.parent]).visits;
  row.style.setProperty("--share", `${above ? (100 * figures.visits) / above : 0}%`);
  row.classList.toggle("principal", line.includes(node));
  row.classList.toggle("outcome", Boolean(node.is_outcome));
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
  const path = [];
  for (let node = selected; node.parent !== null; node = move.nodes[node.parent]) path.unshift(node.move);
  $("path").textContent = path.length ? `After ${path.join(", ")}` : "The position";
  $("picture").hidden = !selected.picture;
  if (selected.picture) $("picture").src = selected.picture;
  $("state").textContent = selected.state ?? "";
  $("state").classList.toggle("sentence", !selected.state?.includes("\n"));
  $("note").textContent = selected.note ?? (selected.parts ? "The model and the simulator part here." : "");
  const { real, reward, estimate } = selected;
  const rows = [
    real && ["", "Imagined", "Real"],
    reward != null && ["Reward", number(reward), number(real?.reward)],
    estimate != null && ["First estimate of the value", number(estimate), number(real?.value)],
  ];
  $("details").replaceChildren(
    ...rows.filter(Boolean).map(([name, ...cells]) => {
      const row = element("tr", "");
      row.append(element("th", name), ...cells.map((text) => element("td", text)));
      return row;
    }),
  );
}

function draw() {
  const line = principalLine();
  const isOverruled = favourite() && favourite().move !== move.played;
  $("move-label").textContent = `Move ${moves.indexOf(move) + 1} of ${moves.length}`;
  $("simulation-label").textContent = `Simulation ${move.simulations[frame]} of ${move.simulations.at(-1)}`;
  $("simulation").value = frame;
  $("summary").textContent = [
    `${move.planner} played ${move.played}${move.value == null ? "" : `, with value ${number(move.value)}`}.`,
    isOverruled && `Search overruled the policy, which preferred ${favourite().move}.`,
    line.length > 1 && `Principal line: ${line.slice(0, 12).map((node) => node.move).join(", ")}.`,
  ].filter(Boolean).join(" ");
  $("notice").textContent = [
    move.is_cut && "The tree is too large for this page, so it is cut to its most visited part.",
    moves.at(-1).is_last_shown && `The episode is cut to its first ${moves.length} moves.`,
    move.has_tree && move.simulations.length === 1 && "This search can be shown only as it ended.",
    move.is_one_draw && "The environment is random, so each real state is one draw of many.",
  ].filter(Boolean).join(" ");
  shown = [];
  drawRow(move.nodes[0], 0, line);
  if (!shown.some(({ node }) => node === selected)) return select(move.nodes[selected.parent], false);
  $("tree").replaceChildren(...shown.map(({ row }) => row));
  drawDetails();
}

function select(node, takesFocus = true) {
  selected = node;
  draw();
  if (takesFocus) shown.find((item) => item.node === selected).row.focus();
}

function showMove(index) {
  move = moves[Math.max(0, Math.min(index, moves.length - 1))];
  move.nodes.forEach((node) => (node.children = []));
  move.nodes.slice(1).forEach((node) => move.nodes[node.parent].children.push(node));
  $("move").value = moves.indexOf(move);
  $("simulation").max = frame = move.simulations.length - 1;
  $("simulations").hidden = frame === 0;
  opened = new Map();
  select(move.nodes[0], false);
}

function showFrame(index) {
  frame = Math.max(0, Math.min(index, move.simulations.length - 1));
  draw();
}

document.onkeydown = (event) => {
  const at = shown.findIndex(({ node }) => node === selected);
  const setOpen = (isOpen) => (opened.set(selected, isOpen), select(selected));
  const action = {
    n: () => showMove(moves.indexOf(move) + 1),
    p: () => showMove(moves.indexOf(move) - 1),
    ".": () => showFrame(frame + 1),
    ",": () => showFrame(frame - 1),
    ArrowDown: () => select((shown[at + 1] ?? shown[at]).node),
    ArrowUp: () => select((shown[at - 1] ?? shown[at]).node),
    ArrowRight: () => setOpen(true),
    ArrowLeft: () => (shown[at].isOpen ? setOpen(false) : select(move.nodes[selected.parent ?? 0])),
  }[event.key];
  const isForSlider = event.target.type === "range" && event.key.startsWith("Arrow");
  if (!action || isForSlider || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};
$("move").max = moves.length - 1;
$("moves").hidden = moves.length === 1;
$("move").oninput = (event) => showMove(Number(event.target.value));
$("simulation").oninput = (event) => showFrame(Number(event.target.value));
showMove(0);
