// The page of kvmpt report --html.
const fewVms = 12;

// The time of day, by the nearest interval that has one.
function labelAt(position) {
  const dated = data.intervals.map((interval, i) => ({...interval, i})).filter(interval => interval.time);
  if (!dated.length) return time(position * data.interval_ns);
  const nearest = dated.reduce((a, b) => Math.abs(b.i - position) < Math.abs(a.i - position) ? b : a);
  const ms = Date.parse(nearest.time.slice(0, 23) + 'Z') + (position - nearest.i) * data.interval_ns / 1e6;
  const isOneDay = dated[0].time.slice(0, 10) === dated.at(-1).time.slice(0, 10);
  return new Date(ms).toISOString().replace('T', ' ').slice(isOneDay ? 11 : 5, data.duration_ns < 10e9 ? 23 : 19);
}

function drawLatency() {
  add(document.body, 'h2', 'Latency over time');
  const legend = add(document.body, 'p', data.slower_than_ns ? 'In each period that exits were counted in: ' : `In each ${time(data.interval_ns)}: `);
  add(legend, 'span', '\u25cf the slowest exit ', {class: 'max'});
  add(legend, 'span', '\u25cf the mean', {class: 'mean'});
  const used = data.intervals.filter(interval => interval.max_ns);
  if (!used.length) return;
  const low = Math.floor(Math.log10(Math.min(...used.map(interval => interval.mean_ns || 1))));
  const high = Math.floor(Math.log10(Math.max(...used.map(interval => interval.max_ns)))) + 1;
  const x = i => 55 + 920 * i / data.intervals.length, y = ns => 210 - 200 * (Math.log10(ns || 1) - low) / (high - low);
  const svg = add(document.body, 'svg', '', {id: 'latency', viewBox: '0 0 1000 235', role: 'img', 'aria-label': 'Latency over time'});
  for (let power = low; power <= high; power++) {
    add(svg, 'line', '', {x1: 50, x2: 980, y1: y(10 ** power), y2: y(10 ** power)});
    add(svg, 'text', time(10 ** power), {x: 45, y: y(10 ** power) + 4, 'text-anchor': 'end'});
  }
  for (let fifth = 0; fifth <= 5; fifth++) {
    const i = data.intervals.length * fifth / 5;
    add(svg, 'text', labelAt(i), {x: x(i), y: 228, 'text-anchor': fifth === 5 ? 'end' : 'middle'});
  }
  data.intervals.forEach((interval, i) => {
    for (const kind of interval.count ? ['max', 'mean'] : []) {
      const dot = add(svg, 'circle', '', {class: kind, cx: x(i), cy: y(interval[kind + '_ns']), r: 2.2});
      add(dot, 'title', `${kind} ${time(interval[kind + '_ns'])} of ${count(interval.count)} exits${interval.time ? ', ' + moment(interval.time) : ''}`);
    }
  });
}

// All histograms share one axis, with a bar for each power of two.
function drawRows(parent, unsorted) {
  const rows = [...unsorted].sort((a, b) => b.count - a.count);
  const power = ns => Math.floor(Math.log2(ns || 1));
  const powers = data.rows.flatMap(row => row.paired ? [power(row.histogram[0][0]), power(row.max_ns)] : []);
  const low = powers.reduce((a, b) => Math.min(a, b), 63), high = powers.reduce((a, b) => Math.max(a, b), low) + 1;
  const lines = table(parent, ['VM', 'vCPU', 'Reason', 'Count', 'Rate/s', 'p50', 'p99', 'p99.9', 'Max',
                                powers.length ? `${time(2 ** low)} to ${time(2 ** high)}` : ''], [0, 2, 9],
    rows.map(row => [row.vm.label, row.vcpu, row.reason, count(row.count), count(row.rate),
                     ...['p50', 'p99', 'p999', 'max'].map(key => row.paired ? time(row[key + '_ns']) : '-'), '']));
  rows.forEach((row, i) => {
    const bars = new Map(), width = 200 / (high - low);
    for (const [ns, exits] of row.histogram) bars.set(power(ns), (bars.get(power(ns)) ?? 0) + exits);
    const svg = add(lines[i].lastChild, 'svg', '', {class: 'histogram', width: 200, height: 22});
    for (const [bar, exits] of bars) {
      const height = 2 + 20 * exits / Math.max(...bars.values());
      add(add(svg, 'rect', '', {class: 'mean', x: (bar - low) * width, y: 22 - height, width: width - 1, height}),
          'title', `${count(exits)} from ${time(2 ** bar)} to ${time(2 ** (bar + 1))}`);
    }
  });
}

// Many VMs get a line each, the one with the slowest exit first.
function drawVms() {
  add(document.body, 'h2', 'Exits');
  const byLabel = new Map();
  for (const row of data.rows) byLabel.set(row.vm.label, [...byLabel.get(row.vm.label) ?? [], row]);
  if (byLabel.size <= fewVms) return drawRows(document.body, data.rows);
  const vms = [...byLabel].map(([label, rows]) => ({label, rows, max: Math.max(...rows.map(row => row.max_ns))})).sort((a, b) => b.max - a.max);
  const filter = add(document.body, 'input', '', {type: 'search', placeholder: `Find one of ${count(vms.length)} VMs`, 'aria-label': 'Find a VM'});
  const list = add(document.body, 'div', '', {id: 'vms'});
  const show = most => {
    const found = vms.filter(vm => vm.label.toLowerCase().includes(filter.value.trim().toLowerCase()));
    list.replaceChildren();
    for (const {label, rows, max} of found.slice(0, most))
      disclose(list, `${label}: ${plural(rows.reduce((sum, row) => sum + row.count, 0), 'exit')}, the slowest ${time(max)}`,
               found.length === 1, parent => drawRows(parent, rows));
    if (found.length > most) add(list, 'button', `Show the other ${count(found.length - most)}`).onclick = () => show(Infinity);
  };
  filter.oninput = () => show(fewVms);
  show(fewVms);
}

function drawSlowest() {
  if (data.slowest.length) add(document.body, 'h2', 'Slowest exits');
  data.slowest.forEach((exit, i) => disclose(
    document.body, `${lengthOf(exit)}, ${exit.vm.name || exit.vm.label}${data.is_split ? ': ' + causeOf(exit) : ''}`, !i, parent => {
      add(parent, 'p', placeOf(exit) + (exit.root_cause ? '. To change: ' + exit.root_cause.advice : ''));
      if (data.is_split) drawStall(parent, exit);
    }));
}

function drawTable(title, ...rest) {
  add(document.body, 'h2', title);
  table(document.body, ...rest);
}

add(document.body, 'h1', 'kvmpt report');
const losses = Object.entries(data.losses).filter(([, lost]) => lost).map(([cause, lost]) => `${count(lost)} ${cause}`);
add(document.body, 'p', `${count(data.exits)} exits in ${time(data.duration_ns)}. ${data.coverage} ` +
    (losses.length ? `Lost: ${losses.join(', ')}.` : 'Nothing was lost.'), {id: 'totals'});
for (const caveat of [...data.caveats, ...data.damage]) add(document.body, 'p', caveat);
drawLatency();
drawVms();
if (data.disks.length)
  drawTable('I/O requests', ['VM', 'Device', 'Backed by', 'Count', 'p50', 'p99', 'Max', 'Oldest'], [0, 1, 2],
    data.disks.map(disk => [disk.vm.label, disk.device, disk.backing, count(disk.count),
                            ...['p50', 'p99', 'max', 'oldest'].map(key => disk[key + '_ns'] ? time(disk[key + '_ns']) : '-')]));
if (data.is_split)
  drawTable('Time outside the guests', ['Where', 'Time', 'Share'], [0], Object.entries(data.split_ns).map(
    ([key, ns]) => [data.phases[key], time(ns), (100 * ns / (data.total_ns || 1)).toFixed(1) + '%']));
for (const [title, places] of [['Hottest guest pages', data.pages], ['Hottest MMIO addresses', data.mmio]])
  if (places.length)
    drawTable(title + (data.addresses_are_lower_bounds ? ' (counts are lower bounds)' : ''),
          ['VM', 'Address', 'Reads', 'Writes', 'Fetches'], [0], places.slice(0, 10).map(
      place => [place.vm.label, place.address, count(place.reads), count(place.writes), count(place.fetches)]));
drawSlowest();
