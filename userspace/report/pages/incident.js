// The page of kvmpt explain --html.
const [worst, ...others] = data.exits, {incident, host} = data;

function drawHeading() {
  const name = worst.vm.name || worst.vm.label, more = (incident?.vms.length ?? 1) - 1;
  document.title = `${name} stalled for ${lengthOf(worst)}`;
  add(document.body, 'h1', document.title);
  add(document.body, 'p', placeOf(worst) + (more ? `. The same cause hit ${plural(more, 'other VM')}.` : ''));
  drawVerdict(document.body, worst);
}

function drawIncident() {
  if (!incident || incident.count < 2) return;
  add(document.body, 'h2', `${plural(incident.count, 'stall')} with this cause at this moment`);
  const draw = (parent, stalls) => table(parent, ['Time', 'Length', 'VM', 'vCPU', 'Exit'], [0, 2, 4],
    stalls.map(stall => [stall.time.slice(11, 23), lengthOf(stall), stall.vm.label, stall.vcpu < 0 ? '' : stall.vcpu, stall.id]));
  draw(document.body, incident.stalls.slice(0, 10));
  const rest = incident.stalls.slice(10);
  if (rest.length) disclose(document.body, `The next ${count(rest.length)} by length`, false, parent => draw(parent, rest));
}

function drawHost() {
  add(document.body, 'h2', 'The host');
  const rows = [['Name', host.name], ['Kernel', host.kernel], ['CPU', host.cpu], ['VMM', host.vmm_version || host.vmm],
                ['Its build id', host.vmm_build_id], ['Recorded by', host.recorder]];
  table(document.body, [], [0, 1], rows.filter(([, value]) => value));
}

drawHeading();
drawHost();
drawIncident();
add(document.body, 'h2', incident?.count > 1 ? 'The stall of ' + worst.vm.label : 'The stall');
drawStall(document.body, worst);
if (others.length) add(document.body, 'h2', 'Other stalls that were asked for');
for (const exit of others)
  disclose(document.body, `${lengthOf(exit)}: ${causeOf(exit)}`, false, parent => {
    add(parent, 'p', placeOf(exit));
    drawStall(parent, exit);
  });
if (data.losses) add(document.body, 'p', 'The recording is not whole.\n' + data.losses, {class: 'note'});
const hasTarget = data.exits.some(exit => exit.storm?.target) || incident?.kind === 'storm' && incident.stalls.some(stall => / at (port|address) /.test(stall.cause));
add(document.body, 'p', `This page holds names and times${hasTarget ? ', and the guest\'s port or address in a storm' : ''}. ` +
    'It has no trace, no program code and no kernel addresses.', {class: 'note'});
