// One stall: its cause, its chain as a timeline, and a flame graph for each thread.
const lengthOf = stall => (stall.finished ? '' : 'at least ') + time(stall.latency_ns);

function causeOf(exit) {
  const share = exit.root_cause?.share ?? exit.cause.time_ns / (exit.latency_ns || 1);
  return `${Math.round(100 * share)}% ${(exit.root_cause ?? exit.cause).text}`;
}

const sourceOf = (source = []) => source.map(({function: name, file, line}, i) =>
  `${i ? ', in inlined ' + name : ''} at ${file.split('/').pop()}:${line}`).join('');

function drawVerdict(parent, exit) {
  const verdict = add(parent, 'div', '', {class: 'verdict'});
  add(add(verdict, 'p', exit.root_cause ? 'Root cause: ' : 'Where the time went: '), 'strong', causeOf(exit));
  if (exit.root_cause) add(verdict, 'p', 'To change: ' + exit.root_cause.advice);
}

function drawLane(grid, exit, {time_ns, text, depth, spans_ns, isBusy}) {
  const whole = exit.end_ns - exit.begin_ns || 1;
  const percent = ns => Math.min(Math.max(100 * (ns - exit.begin_ns) / whole, 0), 100);
  add(grid, 'div', time_ns ? time(time_ns) : '', {class: 'time'});
  add(grid, 'div', (depth ? '\u21b3 ' : '') + text, {class: 'text', style: `padding-left: ${depth * .9}rem`});
  const track = add(grid, 'div', '', {class: 'track'});
  const covered = spans_ns.reduce((sum, [begin, end]) => sum + end - begin, 0);
  const opacity = time_ns ? Math.min(Math.max(time_ns / covered, .3), 1) : 1;
  for (const [begin, end] of spans_ns)
    add(track, 'div', '', {class: isBusy ? 'busy' : '',
                           style: `left: ${percent(begin)}%; width: ${percent(end) - percent(begin)}%; opacity: ${opacity}`});
}

function drawTimeline(parent, exit) {
  add(parent, 'h3', exit.chain.length ? 'Who waited for whom' : 'What the vCPU\'s thread did');
  const lanes = exit.chain.length ?
    exit.chain.map(hop => ({...hop, text: hop.text + sourceOf(hop.source), isBusy: ['running', 'interrupted', 'kick'].includes(hop.kind)})) :
    Object.entries(exit.stretches).map(([phase, spans_ns]) =>
      ({time_ns: exit.split_ns[phase], text: data.phases[phase], depth: 0, spans_ns, isBusy: ['kvm', 'vmm'].includes(phase)}));
  const grid = add(parent, 'div', '', {class: 'timeline'});
  for (const lane of lanes) drawLane(grid, exit, lane);
  const axis = add(grid, 'div', '', {class: 'axis', style: 'grid-column: 3'});
  for (const part of [0, .5, 1]) add(axis, 'span', part ? time(part * (exit.end_ns - exit.begin_ns)) : 'stall begins');
  const legend = add(parent, 'p', '', {class: 'note'});
  add(legend, 'span', '\u25a0 waiting  ', {class: 'mean'});
  add(legend, 'span', '\u25a0 on a CPU', {class: 'max'});
  legend.append('. A pale bar stands for many short stretches.');
  if (exit.root_cause && exit.root_cause.explained_ns < .9 * exit.latency_ns)
    legend.append(` The chain and its shares cover ${time(exit.root_cause.explained_ns)} of the stall.`);
  if (!exit.threads.length) return;
  add(parent, 'h3', 'Where the VMM\'s threads stand');
  for (const thread of exit.threads) add(parent, 'div', thread.text + sourceOf(thread.source), {class: 'text'});
}

// A click on a call makes it the whole width, and one on the first row shows all again.
function drawFlames(parent, title, calls, source, resolution) {
  if (!calls?.length) return;
  add(parent, 'h3', `Calls of ${title}, from ${source === 'trace' ? 'the CPU\'s trace' : 'its stacks'}`);
  const root = {name: 'all', object: '', kind: 'gap', calls: 1, children: calls, total_ns: calls.reduce((sum, call) => sum + call.total_ns, 0)};
  const graph = add(parent, 'div', '', {class: 'flames'});
  const drawCall = (row, call, callerTime, widest) => {
    const box = add(row, 'div', '', {class: 'call', style: `width: ${100 * call.total_ns / (callerTime || 1)}%`});
    const text = `${call.name}${call.calls > 1 ? ' x' + count(call.calls) : ''} ${time(call.total_ns, resolution)}${sourceOf(call.source)}`;
    const frame = add(box, 'div', text, {class: `frame ${call.kind} ${call.in_kernel ? 'kernel' : ''}`, title: `${text}\n${call.object}`});
    frame.onclick = () => show(row === graph ? root : {...root, name: 'back to all', children: [call], total_ns: call.total_ns});
    const below = add(box, 'div', '', {class: 'row'});
    for (const child of call.children) if (child.total_ns * 300 > widest) drawCall(below, child, call.total_ns, widest);
  };
  const show = top => {
    graph.replaceChildren();
    drawCall(graph, top, top.total_ns, top.total_ns);
  };
  show(root);
}

function drawStall(parent, exit) {
  drawTimeline(parent, exit);
  const legend = add(parent, 'p', exit.calls ? 'In the graphs below, callers stand above their calls, and width is time; click one to widen it. ' :
                                               exit.request ? '' : 'The recording has no trace and no stacks of it, so there are no calls.', {class: 'note'});
  for (const [kind, name] of exit.calls ? [['', 'program'], ['kernel', 'kernel'], ['blocked', 'waiting']] : [])
    add(legend, 'span', name, {class: 'frame ' + kind});
  drawFlames(parent, `vCPU ${exit.vcpu}`, exit.calls, exit.calls_from, exit.resolution_ns);
  for (const other of exit.other_calls)
    drawFlames(parent, `${other.thread.name || 'a thread'} (tid ${other.thread.tid})`, other.calls, other.calls_from, exit.resolution_ns);
}

const placeOf = exit => `${exit.time ? moment(exit.time) + ', ' : ''}VM ${exit.vm.label}, ` +
  (exit.request ? `${exit.request.text}, ${exit.id}` : `vCPU ${exit.vcpu}, ${exit.reason} exit ${exit.id}`);
