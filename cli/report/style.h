// The report's style sheet, for light and dark.

#ifndef TEMPER_CLI_REPORT_STYLE_H_
#define TEMPER_CLI_REPORT_STYLE_H_

#include <string_view>

namespace temper::cli {

inline constexpr std::string_view kReportStyle = R"(
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --ink: #1c2128; --soft: #59626d;
  --rule: #dfe3e8;
  --0: #0b6bcb; --1: #d55e00; --2: #00875f; --3: #b5479a;
  --4: #9a7400; --5: #1593b5; --6: #6f54d1; --7: #57606a;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #101317; --card: #191d23; --ink: #e4e8ed; --soft: #9aa4b0;
    --rule: #2e353e;
    --0: #5aa9ff; --1: #ff9552; --2: #3ccf9c; --3: #f08fd4;
    --4: #e6c545; --5: #63d8f0; --6: #ab97ff; --7: #aab3bd;
  }
}
body {
  max-width: 84rem; margin: 0 auto; padding: 1rem 1.25rem 3rem;
  background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif;
}
h1 { font-size: 1.5rem; }
h2, summary { margin: 1.75rem 0 .6rem; font-size: 1.1rem; font-weight: 600; }
summary, label { cursor: pointer; }
small, p { color: var(--soft); font-weight: 400; }
figure, .table {
  margin: 0; padding: .7rem .9rem; overflow-x: auto;
  background: var(--card); border: 1px solid var(--rule); border-radius: 8px;
}
figcaption { font-weight: 600; overflow-wrap: anywhere; }
.plots {
  display: grid; gap: 1rem; margin-top: 1rem;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 24rem), 1fr));
}
table { width: 100%; border-collapse: collapse; }
th, td { padding: .3rem .7rem; text-align: left; vertical-align: top; }
tr + tr { border-top: 1px solid var(--rule); }
th { font-weight: 600; }
.runs td, .runs th + th { text-align: right; }
.runs td { white-space: nowrap; }
.runs th:first-child { min-width: 12rem; overflow-wrap: anywhere; }
.settings th:first-child { width: 20rem; }
.samples { table-layout: fixed; min-width: 40rem; }
.settings td div, .samples td div {
  max-height: 9rem; min-width: 6rem; overflow: auto;
  font: 13px/1.65 ui-monospace, monospace;
  white-space: pre-wrap; overflow-wrap: anywhere;
}
label svg { width: 26px; height: 10px; margin: 0 .4rem; }
figure svg { display: block; width: 100%; }
text { fill: var(--soft); font-size: 13px; }
.x { text-anchor: middle; }
.y { text-anchor: end; }
path { fill: none; stroke: currentColor; stroke-linejoin: round; }
circle { fill: currentColor; }
.best { fill: none; stroke: currentColor; stroke-width: 2; }
rect { fill: transparent; }
rect:hover { fill: #8883; }
.grid { color: var(--rule); }
.line, .cross { stroke-width: 2; }
.raw { stroke-width: 1.5; opacity: .25; }
.dashes1 .line { stroke-dasharray: 7 4; }
.dashes2 .line { stroke-dasharray: 2 3; }
.colour0 { color: var(--0); } .colour1 { color: var(--1); }
.colour2 { color: var(--2); } .colour3 { color: var(--3); }
.colour4 { color: var(--4); } .colour5 { color: var(--5); }
.colour6 { color: var(--6); } .colour7 { color: var(--7); }
)";

}  // namespace temper::cli

#endif  // TEMPER_CLI_REPORT_STYLE_H_
